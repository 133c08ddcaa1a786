version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM2-1.7B-Instruct on a local llama.cpp server (llama-server),
    at temperature 0.'
interactions:
- request:
    method: POST
    uri: litellm:openai/smollm2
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
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"role":"assistant"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"id":"JVTIma7AGlCblRPtnNr7wbBM5xQxwFXy","function":{"arguments":"{","name":"get_payment"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\""},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"order"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"_"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"id"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\":"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":" \""},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"A"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"1"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"7"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\"}"},"type":"function","index":0}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"id":"Rb3ufzxR4cShgJR4mx2V6NAAEvUZeEBl","function":{"arguments":"{","name":"get_shipment"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\""},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"order"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"_"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"id"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\":"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":" \""},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"A"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"1"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"7"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"\""},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"}"},"type":"function","index":1}]}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"finish_reason":"tool_calls","index":0,"delta":{},"provider_specific_fields":{"native_finish_reason":"tool_calls"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[],"usage":{"completion_tokens":58,"prompt_tokens":411,"total_tokens":469,"prompt_tokens_details":{"cached_tokens":410}}}
- request:
    method: POST
    uri: litellm:openai/smollm2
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
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"role":"assistant"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"<tool_response"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":">"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"paid"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"</"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"tool"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"_"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"response"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":">"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[{"finish_reason":"stop","index":0,"delta":{},"provider_specific_fields":{"native_finish_reason":"stop"}}]}
        {"model":"smollm2","object":"chat.completion.chunk","choices":[],"usage":{"completion_tokens":12,"prompt_tokens":507,"total_tokens":519,"completion_tokens_details":{"reasoning_tokens":0,"text_tokens":12},"prompt_tokens_details":{"cached_tokens":468}}}
