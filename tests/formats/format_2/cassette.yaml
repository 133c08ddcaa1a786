version: 1
metadata:
  agentloop_format: 2
  origin: Scripted replies. No model or provider wrote them.
interactions:
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      settings:
        max_tokens: 2000
      messages:
      - harness: (agentloop's own words)
  response:
    summary:
      assistant: 杯坏了。
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":469,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"杯坏了。"}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":469,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":4,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      instructions: 请简短回答。
      tools:
        get_photo:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        get_terms:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        notify:
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
        refund:
          parameters:
            additionalProperties: false
            properties:
              cents:
                type: integer
            required:
            - cents
            type: object
        clerk:
          kind: agent
        run_code:
          kind: code
          functions:
            get_order:
              description: Look an order up.
              parameters:
                additionalProperties: false
                properties:
                  order_id:
                    type: string
                required:
                - order_id
                type: object
              returns:
                additionalProperties: true
                type: object
      settings:
        max_tokens: 2000
      output_schema:
        properties:
          text:
            type: string
        required:
        - text
        title: Answer
        type: object
      messages:
      - system: Be kind.
      - developer: Be kind.
      - user: 我的保温杯坏了
        media:
        - image/png 4867a1f7fe3860c4
  response:
    summary:
      assistant: 'I will look into it. I will look into it. I will look into it. I will look into it.
        I will look into it. I will look into it. I will look into it. I will look into it. I will look
        into it. I will look into it. I will look into it. I will look into it. I will look into it. I
        will look into it. I will look into it. I will look into it. I will look into it. I will look
        into it. I will look into it. I will look into it. I will look into it. I will look into it. I
        will look into it. I will look into it. I will look into it. I will look into it. I will look
        into it. I will look into it. I will look into it. I will look into it. I will look into it. I
        will look into it. I will look into it. I will look into it. I will look into it. I will look
        into it. I will look into it. I will look into it. I will look into it. I will look into it. '
      calls:
      - get_photo: {}
      - get_terms: {}
    provider: anthropic
    window: 1000000
    attempts:
    - error:
        type: RateLimitError
        message: 'HTTP 429: Slow down. [rate_limit_error]'
        status: 429
        retry_after: 0.01
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":647,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"先看照片。"}}
        {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"fake-signature.5d0415d65a929a92.3c74b076011b1ef7..a929cbaab531a1ad"}}
        {"type":"content_block_stop","index":0}
        {"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. I will look into it. "}}
        {"type":"content_block_stop","index":1}
        {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"toolu_1_1","name":"get_photo","input":{}}}
        {"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{}"}}
        {"type":"content_block_stop","index":2}
        {"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"terms","name":"get_terms","input":{}}}
        {"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"{}"}}
        {"type":"content_block_stop","index":3}
        {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"input_tokens":647,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":293,"output_tokens_details":{"thinking_tokens":5}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      continues: true
      messages:
      - assistant: 'I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it. '
        calls:
        - get_photo: {}
        - get_terms: {}
      - tool: get_photo
        media:
        - image/png 4867a1f7fe3860c4
      - tool: get_terms
        result: Returns are free. Returns are free. Returns are free. Return
  response:
    summary:
      assistant: ''
      calls:
      - notify:
          order_id: A1
    provider: anthropic
    window: 1000000
    attempts:
    - body: |
        {"role":"assistant","content":[{"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{"query":"杯"}},{"type":"web_search_tool_result","tool_use_id":"srvtoolu_1","content":[]},{"type":"tool_use","id":"toolu_n","name":"notify","input":{"order_id":"A1"}}],"stop_reason":"tool_use"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - notify:
            order_id: A1
      - tool: notify
        outcome: unknown
  response:
    summary:
      assistant: ''
      calls:
      - clerk:
          prompt: What is in A1?
      - run_code:
          code: |-
            print('注文')
            (await get_order('A1'))['note']
      - read_result:
          call_id: terms
          search: الضمان
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":1178,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"toolu_3_1","name":"clerk","input":{}}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{\"prompt\":\"What is in A1?\"}"}}
        {"type":"content_block_stop","index":0}
        {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"toolu_3_2","name":"run_code","input":{}}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"code\":\"print('注文')\\n(await get_order('A1'))['note']\"}"}}
        {"type":"content_block_stop","index":1}
        {"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"toolu_3_3","name":"read_result","input":{}}}
        {"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\"call_id\":\"terms\",\"search\":\"الضمان\"}"}}
        {"type":"content_block_stop","index":2}
        {"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"toolu_3_4","name":"refund","input":{}}}
        {"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"[9"}}
        {"type":"content_block_stop","index":3}
        {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"input_tokens":1178,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":54,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - clerk:
            prompt: What is in A1?
        - run_code:
            code: |-
              print('注文')
              (await get_order('A1'))['note']
        - read_result:
            call_id: terms
            search: الضمان
        - refund: '[9'
      - tool: clerk
        result: A flask.
      - tool: run_code
        result: |-
          Хрупкое 📦
          注文
      - tool: read_result
        result: 'offset 260: are free. Returns are free. Returns are free. Returns are free. Returns are
          free. Returns are free. الضمان سنتان'
      - tool: refund
        outcome: invalid
  response:
    summary:
      assistant: ''
      calls:
      - refund:
          cents: 900
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":1487,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"toolu_4_1","name":"refund","input":{}}}
        {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{\"cents\":900}"}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"input_tokens":1487,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":7,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      continues: true
      messages:
      - assistant: ''
        calls:
        - refund:
            cents: 900
      - tool: refund
        outcome: denied
        result: Слишком много.
  response:
    summary:
      assistant: No JSON.
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":1566,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"No JSON."}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":1566,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":3,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      instructions: 请简短回答。
      tools:
        get_photo:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        get_terms:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        notify:
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
        refund:
          parameters:
            additionalProperties: false
            properties:
              cents:
                type: integer
            required:
            - cents
            type: object
        clerk:
          kind: agent
        run_code:
          kind: code
          functions:
            get_order:
              description: Look an order up.
              parameters:
                additionalProperties: false
                properties:
                  order_id:
                    type: string
                required:
                - order_id
                type: object
              returns:
                additionalProperties: true
                type: object
      settings:
        max_tokens: 2000
      output_schema:
        properties:
          text:
            type: string
        required:
        - text
        title: Answer
        type: object
      messages:
      - system: Be kind.
      - developer: Be kind.
      - harness: (agentloop's own words)
      - assistant: ''
        calls:
        - notify:
            order_id: A1
      - tool: notify
        outcome: unknown
      - assistant: ''
        calls:
        - clerk:
            prompt: What is in A1?
        - run_code:
            code: |-
              print('注文')
              (await get_order('A1'))['note']
        - read_result:
            call_id: terms
            search: الضمان
        - refund: '[9'
      - tool: clerk
        result: A flask.
      - tool: run_code
        result: |-
          Хрупкое 📦
          注文
      - tool: read_result
        result: 'offset 260: are free. Returns are free. Returns are free. Returns are free. Returns are
          free. Returns are free. الضمان سنتان'
      - tool: refund
        outcome: invalid
      - assistant: ''
        calls:
        - refund:
            cents: 900
      - tool: refund
        outcome: denied
        result: Слишком много.
      - assistant: No JSON.
      - harness: (agentloop's own words)
      - assistant: '{"text": "抱歉"}'
      - user: Refund half, then.
  response:
    summary:
      assistant: ''
      calls:
      - refund:
          cents: 450
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":1277,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"Half."}}
        {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"fake-signature.5d0415d65a929a92.b1d021d754f2670c..b9f34eb6be706e04"}}
        {"type":"content_block_stop","index":0}
        {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"toolu_6_1","name":"refund","input":{}}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"cents\":450}"}}
        {"type":"content_block_stop","index":1}
        {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"input_tokens":1277,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":9,"output_tokens_details":{"thinking_tokens":2}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      instructions: 请简短回答。
      tools:
        get_photo:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        get_terms:
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        notify:
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
        refund:
          parameters:
            additionalProperties: false
            properties:
              cents:
                type: integer
            required:
            - cents
            type: object
        clerk:
          kind: agent
        run_code:
          kind: code
          functions:
            get_order:
              description: Look an order up.
              parameters:
                additionalProperties: false
                properties:
                  order_id:
                    type: string
                required:
                - order_id
                type: object
              returns:
                additionalProperties: true
                type: object
      settings:
        max_tokens: 2000
      output_schema:
        properties:
          text:
            type: string
        required:
        - text
        title: Answer
        type: object
      messages:
      - system: Be kind.
      - developer: Be kind.
      - user: 我的保温杯坏了
        media:
        - image/png 4867a1f7fe3860c4
      - assistant: 'I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it.
          I will look into it. I will look into it. I will look into it. I will look into it. I will look
          into it. I will look into it. I will look into it. I will look into it. I will look into it. '
        calls:
        - get_photo: {}
        - get_terms: {}
      - tool: get_photo
        media:
        - image/png 4867a1f7fe3860c4
      - tool: get_terms
        result: Returns are free. Returns are free. Returns are free. Return
      - assistant: ''
        calls:
        - notify:
            order_id: A1
      - tool: notify
        outcome: unknown
      - assistant: ''
        calls:
        - clerk:
            prompt: What is in A1?
        - run_code:
            code: |-
              print('注文')
              (await get_order('A1'))['note']
        - read_result:
            call_id: terms
            search: الضمان
        - refund: '[9'
      - tool: clerk
        result: A flask.
      - tool: run_code
        result: |-
          Хрупкое 📦
          注文
      - tool: read_result
        result: 'offset 260: are free. Returns are free. Returns are free. Returns are free. Returns are
          free. Returns are free. الضمان سنتان'
      - tool: refund
        outcome: invalid
      - assistant: ''
        calls:
        - refund:
            cents: 900
      - tool: refund
        outcome: denied
        result: Слишком много.
      - assistant: No JSON.
      - harness: (agentloop's own words)
  response:
    summary:
      assistant: '{"text": "抱歉"}'
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":1622,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"{\"text\": \"抱歉\"}"}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":1622,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":6,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      continues: true
      messages:
      - assistant: '{"text": "抱歉"}'
      - user: Refund half, then.
  response:
    summary:
      assistant: ''
    provider: anthropic
    window: 1000000
    attempts:
    - error:
        type: ContextOverflowError
        message: 'HTTP 400: prompt is too long [invalid_request_error]'
        status: 400
        limit: tokens
- request:
    method: POST
    uri: openai:gpt-5
    headers: {}
    body:
      messages:
      - user: Count
  response:
    summary:
      assistant: One
    provider: openai
    window: 272000
    cancelled: true
    attempts:
    - stream: |
        {"type":"response.output_item.added","sequence_number":2,"output_index":0,"item":{"type":"message","role":"assistant","content":[],"id":"msg_fake429ff69c78d0217d_0","status":"in_progress"}}
        {"type":"response.content_part.added","sequence_number":3,"item_id":"msg_fake429ff69c78d0217d_0","output_index":0,"content_index":0,"part":{"type":"output_text","text":"","annotations":[],"logprobs":[]}}
        {"type":"response.output_text.delta","sequence_number":4,"item_id":"msg_fake429ff69c78d0217d_0","output_index":0,"content_index":0,"delta":"One","logprobs":[]}
        {"type":"response.output_text.done","sequence_number":5,"item_id":"msg_fake429ff69c78d0217d_0","output_index":0,"content_index":0,"text":"One","logprobs":[]}
        {"type":"response.content_part.done","sequence_number":6,"item_id":"msg_fake429ff69c78d0217d_0","output_index":0,"content_index":0,"part":{"type":"output_text","text":"One","annotations":[],"logprobs":[]}}
        {"type":"response.output_item.done","sequence_number":7,"output_index":0,"item":{"type":"message","role":"assistant","content":[{"type":"output_text","text":"One","annotations":[],"logprobs":[]}],"id":"msg_fake429ff69c78d0217d_0","status":"completed"}}
- request:
    method: POST
    uri: openai-chat:small
    headers: {}
    body:
      mode: react
      react_prompt: 'Use these: {tools}'
      tools:
        get_order:
          description: Look an order up.
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
      parallel_tool_calls: false
      settings:
        stream: false
        extra:
          seed: 7
      messages:
      - user: Hi
  response:
    summary:
      assistant: 'Final Answer: Γειά'
    provider: openai
    attempts:
    - body: |
        {"object":"chat.completion","model":"small","choices":[{"index":0,"message":{"role":"assistant","content":"Final Answer: Γειά","refusal":null},"finish_reason":"stop"}],"usage":{"prompt_tokens":50,"completion_tokens":8,"total_tokens":58,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}
- request:
    method: POST
    uri: anthropic:claude-sonnet-5-6
    headers: {}
    body:
      instructions: Know the stock.
      tools:
        get_order:
          description: Look an order up.
          parameters:
            additionalProperties: false
            properties:
              order_id:
                type: string
            required:
            - order_id
            type: object
      messages:
      - user: What is in A1?
  response:
    summary:
      assistant: A flask.
    provider: anthropic
    window: 1000000
    attempts:
    - stream: |
        {"type":"message_start","message":{"type":"message","role":"assistant","model":"claude-sonnet-5-6","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":166,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":1,"output_tokens_details":null}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"A flask."}}
        {"type":"content_block_stop","index":0}
        {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":166,"cache_read_input_tokens":0,"cache_creation_input_tokens":0,"output_tokens":3,"output_tokens_details":{"thinking_tokens":0}}}
        {"type":"message_stop"}
