version: 1
metadata:
  agentloop_format: 1
  origin: Scripted.
interactions:
- request:
    method: POST
    uri: openai-chat:m
    headers: {}
    body:
      tools:
        run_code:
          kind: code
          functions:
            get_order:
              parameters:
                additionalProperties: false
                properties: {}
                type: object
              returns:
                additionalProperties: true
                type: object
        book:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
      messages:
      - user: Book.
  response:
    summary:
      assistant: ''
      calls:
      - run_code:
          code: def (
      - run_code:
          code: |-
            order = await get_order()
            print('got')
            if order['x'] == 1:
              pass
      - book: {}
    provider: openai
    attempts:
    - stream: |
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call_1_1","type":"function","function":{"name":"run_code","arguments":""}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"code\":\"def (\"}"}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":1,"id":"call_1_2","type":"function","function":{"name":"run_code","arguments":""}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":1,"function":{"arguments":"{\"code\":\"order = await get_order()\\nprint('got')\\nif order['x'] == 1:\\n  pass\"}"}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":2,"id":"call_1_3","type":"function","function":{"name":"book","arguments":""}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"tool_calls":[{"index":2,"function":{"arguments":"{}"}}]},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}
        {"object":"chat.completion.chunk","model":"m","choices":[],"usage":{"prompt_tokens":427,"completion_tokens":39,"total_tokens":466,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}
        "[DONE]"
- request:
    method: POST
    uri: openai-chat:m
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - run_code:
            code: def (
        - run_code:
            code: |-
              order = await get_order()
              print('got')
              if order['x'] == 1:
                pass
        - book: {}
      - tool: run_code
        outcome: error
        result: |-
          Traceback (most recent call last):
            File "script", line 1
              def (
                  ~
          SyntaxError: Expected an identifier
      - tool: run_code
        outcome: error
        result: |-
          Traceback (most recent call last):
            File "script", line 3, in <module>
              if order['x'] == 1:
                 ~~~~~~~~~~
          KeyError: x
          got
      - tool: book
        result: Done.
  response:
    summary:
      assistant: Booked.
    provider: openai
    attempts:
    - stream: |
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"content":"Booked."},"finish_reason":null}]}
        {"object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}
        {"object":"chat.completion.chunk","model":"m","choices":[],"usage":{"prompt_tokens":633,"completion_tokens":3,"total_tokens":636,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}
        "[DONE]"
