version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM2-1.7B-Instruct on a local llama.cpp server (llama-server),
    at temperature 0.'
interactions:
- request:
    method: POST
    uri: anthropic:smollm2
    headers: {}
    body:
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
        max_tokens: 100
        temperature: 0
      messages:
      - user: Get the payment status and the shipment status of order A17.
  response:
    summary:
      assistant: ''
      calls:
      - get_payment:
          order_id: A17
      - get_shipment:
          order_id: A17
    provider: anthropic
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","content":[],"model":"smol.gguf","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":391,"input_tokens":20,"output_tokens":0}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"REGRXh1GYMsvK00Rl2LzGpNDCmRkVVgJ","name":"get_payment"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"\""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"order"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"_"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"id"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"\":"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":" \""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"A"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"1"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"7"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"\"}"}}
        {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"KYp6RPR25WWpYcq3xUl9Zq5LI5vjSyGw","name":"get_shipment"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"\""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"order"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"_"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"id"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"\":"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":" \""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"A"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"1"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"7"}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"\""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"}"}}
        {"type":"content_block_stop","index":0}
        {"type":"content_block_stop","index":1}
        {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"output_tokens":58}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:smollm2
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
      assistant: <tool_response>paid</tool_response>
    provider: anthropic
    attempts:
    - error:
        type: UnavailableError
        message: 'cannot reach the server (Server disconnected): check that the server is up and the base
          URL is right.'
    - error:
        type: UnavailableError
        message: the server went silent. Try again, or raise the timeout.
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","content":[],"model":"smol.gguf","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":468,"input_tokens":39,"output_tokens":0}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"<tool_response"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":">"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"paid"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"</"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"tool"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"_"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"response"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":">"}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":12}}
        {"type":"message_stop"}
