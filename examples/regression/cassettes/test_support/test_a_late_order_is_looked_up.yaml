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
      instructions: Answer in one sentence.
      tools:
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
        max_tokens: 60
      messages:
      - user: Get the shipment status of order A17.
  response:
    summary:
      assistant: ''
      calls:
      - get_shipment:
          order_id: A17
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"id":"56iyvWXp9XS0Cc2OJsFejHNujVwRD1fP","type":"function","function":{"name":"get_shipment","arguments":"{"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"order"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"_"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"id"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\":"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":" \""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"A"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"1"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"7"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\""}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"tool_calls","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":36,"prompt_tokens":338,"total_tokens":374,"prompt_tokens_details":{"cached_tokens":3}}}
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
        - get_shipment:
            order_id: A17
      - tool: get_shipment
        result: delayed
  response:
    summary:
      assistant: The shipment status of order A17 is delayed.
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" shipment"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" status"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" order"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" A"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"1"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"7"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" delayed"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":12,"prompt_tokens":396,"total_tokens":408,"prompt_tokens_details":{"cached_tokens":373}}}
        "[DONE]"
