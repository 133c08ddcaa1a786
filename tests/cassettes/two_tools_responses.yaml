version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM2-1.7B-Instruct on a local llama.cpp server (llama-server),
    at temperature 0.'
interactions:
- request:
    method: POST
    uri: openai:smollm2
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
        {"type":"response.created","response":{"object":"response","status":"in_progress"}}
        {"type":"response.in_progress","response":{"object":"response","status":"in_progress"}}
        {"type":"response.output_item.added","item":{"arguments":"","call_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q","name":"get_payment","type":"function_call","status":"in_progress"}}
        {"type":"response.function_call_arguments.delta","delta":"{","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"\"","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"order","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"_","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"id","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"\":","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":" \"","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"A","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"1","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"7","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.function_call_arguments.delta","delta":"\"}","item_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q"}
        {"type":"response.output_item.added","item":{"arguments":"","call_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At","name":"get_shipment","type":"function_call","status":"in_progress"}}
        {"type":"response.function_call_arguments.delta","delta":"{","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"\"","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"order","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"_","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"id","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"\":","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":" \"","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"A","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"1","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"7","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"\"","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.function_call_arguments.delta","delta":"}","item_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At"}
        {"type":"response.output_item.done","item":{"type":"function_call","status":"completed","arguments":"{\"order_id\": \"A17\"}","call_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q","name":"get_payment"}}
        {"type":"response.output_item.done","item":{"type":"function_call","status":"completed","arguments":"{\"order_id\": \"A17\"}","call_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At","name":"get_shipment"}}
        {"type":"response.completed","response":{"object":"response","status":"completed","model":"smol.gguf","output":[{"type":"function_call","status":"completed","arguments":"{\"order_id\": \"A17\"}","call_id":"fc_sNkO2f69cOYX158vPmH39Z2pVAITL82Q","name":"get_payment"},{"type":"function_call","status":"completed","arguments":"{\"order_id\": \"A17\"}","call_id":"fc_VolUwRCFHzGfrvO44T4kDPCNLr7ru8At","name":"get_shipment"}],"usage":{"input_tokens":411,"output_tokens":58,"total_tokens":469,"input_tokens_details":{"cached_tokens":391}}}}
- request:
    method: POST
    uri: openai:smollm2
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
    - error:
        type: UnavailableError
        message: 'cannot reach the server (Server disconnected): check that the server is up and the base
          URL is right.'
    - stream: |
        {"type":"response.created","response":{"object":"response","status":"in_progress"}}
        {"type":"response.in_progress","response":{"object":"response","status":"in_progress"}}
        {"type":"response.output_item.added","item":{"content":[],"id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","role":"assistant","status":"in_progress","type":"message"}}
        {"type":"response.content_part.added","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","part":{"type":"output_text","text":""}}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"<tool_response"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":">"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"paid"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"</"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"tool"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"_"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":"response"}
        {"type":"response.output_text.delta","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","delta":">"}
        {"type":"response.output_text.done","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","text":"<tool_response>paid</tool_response>"}
        {"type":"response.content_part.done","item_id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","part":{"type":"output_text","annotations":[],"logprobs":[],"text":"<tool_response>paid</tool_response>"}}
        {"type":"response.output_item.done","item":{"type":"message","status":"completed","id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"<tool_response>paid</tool_response>"}],"role":"assistant"}}
        {"type":"response.completed","response":{"object":"response","status":"completed","model":"smol.gguf","output":[{"type":"message","status":"completed","id":"msg_VaVUYbLr7jm18uIHOywj9ehslDfFvGUV","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"<tool_response>paid</tool_response>"}],"role":"assistant"}],"usage":{"input_tokens":507,"output_tokens":12,"total_tokens":519,"input_tokens_details":{"cached_tokens":391}}}}
