"""店铺导购：查商品和优惠。两个工具都是只读的，所以可以同时运行。

AGENTLOOP_MODEL=anthropic:claude-sonnet-5-6 python examples/shop_assistant.py "保温杯多少钱？"
"""

import sys

from agentloop import Agent, ToolError, tool

PRODUCTS = {
    "保温杯": {"价格（元）": 89, "库存": 120},
    "蓝牙耳机": {"价格（元）": 299, "库存": 35},
    "台灯": {"价格（元）": 159, "库存": 0},
}
PROMOTIONS = {"保温杯": "第二件半价", "蓝牙耳机": "满 200 元减 30 元"}


def known(name: str) -> str:
    """模型看得到 ToolError 的内容，所以要告诉它怎样改正。"""
    if name not in PRODUCTS:
        raise ToolError(f"没有这件商品。在售的有：{'、'.join(PRODUCTS)}。")
    return name


@tool(read_only=True)
def get_product(name: str) -> dict[str, int]:
    """查商品的价格和库存。"""
    return PRODUCTS[known(name)]


@tool(read_only=True)
def get_promotion(name: str) -> str:
    """查商品的优惠。"""
    return PROMOTIONS.get(known(name), "暂无优惠")


agent = Agent(
    tools=[get_product, get_promotion],
    instructions="你是店铺导购。先用工具查询，再用中文简短回答。",
    name="shop_assistant",
)

if __name__ == "__main__":
    print(agent.run_sync(" ".join(sys.argv[1:]) or "保温杯多少钱？有什么优惠？").output)
