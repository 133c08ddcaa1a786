version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM3-3B with its own chat template on a local llama.cpp
    server (llama-server), at temperature 0.'
interactions:
- request:
    method: POST
    uri: anthropic:smollm3
    headers: {}
    body:
      instructions: /no_think
      tools:
        get_payment:
          description: Get an order's payment status.
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
        get_shipment:
          description: Get an order's shipment status.
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
      settings:
        max_tokens: 150
        temperature: 0
      messages:
      - user: Get the payment status and the shipment status of order A17.
  response:
    summary:
      assistant: |-
        <tool_call>
        {"name": "get_payment", "arguments": {"order_id": "A17"}}
        </tool_call>
        <tool_call>
        {"name": "get_shipment", "arguments": {"order_id": "A17"}}
        </tool_call>
    provider: anthropic
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","content":[],"model":"smollm3.gguf","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":450,"input_tokens":1,"output_tokens":0}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"<tool_call>"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\n"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"{\""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"name"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"get"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"_payment"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\","}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"arguments"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" {\""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"order"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"_id"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"A"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"17"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\"}}\n"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"</tool_call>"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\n"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"<tool_call>"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\n"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"{\""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"name"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"get"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"_ship"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"ment"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\","}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"arguments"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" {\""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"order"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"_id"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"A"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"17"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\"}}\n"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"</tool_call>"}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":45}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:smollm3
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - get_payment:
            order_id: A17
        - get_shipment:
            order_id: A17
      - tool: get_payment
        result: paid
      - tool: get_shipment
        result: shipped
  response:
    summary:
      assistant: The payment status for order A17 is paid, and the shipment status for order A17 is shipped.
    provider: anthropic
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","content":[],"model":"smollm3.gguf","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":495,"input_tokens":38,"output_tokens":0}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"The"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" payment"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" status"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" for"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" order"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" A"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"17"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" is"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" paid"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":","}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" and"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" the"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" shipment"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" status"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" for"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" order"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" A"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"17"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" is"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" shipped"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"."}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":22}}
        {"type":"message_stop"}
