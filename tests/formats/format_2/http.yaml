version: 1
metadata:
  agentloop_format: 2
  origin: Scripted replies. No model or provider wrote them.
interactions:
- request:
    method: POST
    uri: groq:scripted
    headers: {}
    body:
      tools:
        get_customer:
          parameters:
            additionalProperties: false
            properties:
              email:
                type: string
            required:
            - email
            type: object
      messages:
      - user: Who is <redacted-1>?
  response:
    summary:
      assistant: ''
      calls:
      - get_customer:
          email: <redacted-1>
    provider: groq
    wire: openai-chat
    attempts:
    - stream: |
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call_1_1","type":"function","function":{"name":"get_customer","arguments":""}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"email\":\"<redacted-1>"}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"}"}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[],"usage":{"prompt_tokens":139,"completion_tokens":13,"total_tokens":152,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}
        "[DONE]"
- request:
    method: POST
    uri: groq:scripted
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - get_customer:
            email: <redacted-1>
      - tool: get_customer
        result: '{"name":"Ana"}'
  response:
    summary:
      assistant: She is a customer.
    provider: groq
    wire: openai-chat
    attempts:
    - stream: |
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"content":"She is a custome"},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{"content":"r."},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}
        {"object":"chat.completion.chunk","model":"scripted","choices":[],"usage":{"prompt_tokens":198,"completion_tokens":6,"total_tokens":204,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}
        "[DONE]"
http:
- request:
    method: GET
    url: http://127.0.0.1:46179/customers?api_key=<secret>&email=<redacted-1>
    body: ''
  response:
    status: 200
    reason: OK
    headers: {}
    body: '{"name": "Ana"}'
