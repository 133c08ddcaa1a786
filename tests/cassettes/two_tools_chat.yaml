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
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"id":"jjuzNUSpbk0vhB7SkPGC9RgCcjLl1VJ4","type":"function","function":{"name":"get_payment","arguments":"{"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"order"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"_"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"id"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\":"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":" \""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"A"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"1"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"7"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"}"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"id":"MxozdHe1aPhQGpvLzLczInAVJhQqnFO7","type":"function","function":{"name":"get_shipment","arguments":"{"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"\""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"order"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"_"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"id"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"\":"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":" \""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"A"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"1"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"7"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"\""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"}"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"tool_calls","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":58,"prompt_tokens":411,"total_tokens":469,"prompt_tokens_details":{"cached_tokens":391}}}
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
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"<tool_response"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":">"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"paid"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"</"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"tool"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"_"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"response"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":">"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":12,"prompt_tokens":507,"total_tokens":519,"prompt_tokens_details":{"cached_tokens":391}}}
        "[DONE]"
