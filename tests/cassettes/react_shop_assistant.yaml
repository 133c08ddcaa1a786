version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM2-1.7B-Instruct on a local llama.cpp server (llama-server),
    at temperature 0.'
interactions:
- request:
    method: POST
    uri: openai-chat:smollm2
    headers: {}
    body:
      mode: react
      instructions: 你是店铺导购。先用工具查询，再用中文简短回答。
      tools:
        get_product:
          description: 查商品的价格和库存。
          parameters:
            additionalProperties: false
            properties:
              name:
                type: string
            required:
            - name
            type: object
        get_promotion:
          description: 查商品的优惠。
          parameters:
            additionalProperties: false
            properties:
              name:
                type: string
            required:
            - name
            type: object
      settings:
        max_tokens: 120
        temperature: 0
      messages:
      - user: 保温杯多少钱？
  response:
    summary:
      assistant: |-
        Thought: 查商品的价格和库存。
        Action: get_product
        Action Input: {"name": "保温杯"}
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Th"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"ought"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" 查"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"商"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"品"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"的"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"价"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"格"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"和"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"库"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"存"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"。"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\n"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Action"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" get"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"_"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"product"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\n"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Action"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Input"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" {\""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"name"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"保"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"温"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"杯"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\"}"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":44,"prompt_tokens":371,"total_tokens":415,"prompt_tokens_details":{"cached_tokens":3}}}
        "[DONE]"
- request:
    method: POST
    uri: openai-chat:smollm2
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - get_product:
            name: 保温杯
      - tool: get_product
        result: '{"价格（元）":89,"库存":120}'
  response:
    summary:
      assistant: 'Final Answer: 保温杯的价格是89元，库存是120件。'
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Final"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Answer"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" "}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"保"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"温"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"杯"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"的"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"价"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"格"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"是"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"8"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"9"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"元"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"，"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"库"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"存"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"是"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"1"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"2"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"0"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"件"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"。"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":32,"prompt_tokens":474,"total_tokens":506,"prompt_tokens_details":{"cached_tokens":414}}}
        "[DONE]"
