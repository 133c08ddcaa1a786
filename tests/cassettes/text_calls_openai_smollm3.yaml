version: 1
metadata:
  agentloop_format: 1
  origin: 'A real model, not a hosted provider: SmolLM3-3B with its own chat template on a local llama.cpp
    server (llama-server), at temperature 0.'
interactions:
- request:
    method: POST
    uri: openai:smollm3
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
      assistant: |2-

        <tool_call>
        {"name": "get_payment", "arguments": {"order_id": "A17"}}
        </tool_call>
        <tool_call>
        {"name": "get_shipment", "arguments": {"order_id": "A17"}}
        </tool_call>
    provider: openai
    attempts:
    - stream: |
        {"type":"response.created","response":{"object":"response","status":"in_progress"}}
        {"type":"response.in_progress","response":{"object":"response","status":"in_progress"}}
        {"type":"response.output_item.added","item":{"content":[],"id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","role":"assistant","status":"in_progress","type":"message"}}
        {"type":"response.content_part.added","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","part":{"type":"output_text","text":""}}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"<tool_call>"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\n"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"{\""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"name"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"get"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"_payment"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\","}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"arguments"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" {\""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"order"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"_id"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"A"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"17"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\"}}\n"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"</tool_call>"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\n"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"<tool_call>"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\n"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"{\""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"name"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"get"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"_ship"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"ment"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\","}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"arguments"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" {\""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"order"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"_id"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\":"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":" \""}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"A"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"17"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"\"}}\n"}
        {"type":"response.output_text.delta","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","delta":"</tool_call>"}
        {"type":"response.output_text.done","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","text":"\n<tool_call>\n{\"name\": \"get_payment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>\n<tool_call>\n{\"name\": \"get_shipment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>"}
        {"type":"response.content_part.done","item_id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","part":{"type":"output_text","annotations":[],"logprobs":[],"text":"\n<tool_call>\n{\"name\": \"get_payment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>\n<tool_call>\n{\"name\": \"get_shipment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>"}}
        {"type":"response.output_item.done","item":{"type":"message","status":"completed","id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"\n<tool_call>\n{\"name\": \"get_payment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>\n<tool_call>\n{\"name\": \"get_shipment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>"}],"role":"assistant"}}
        {"type":"response.completed","response":{"object":"response","status":"completed","model":"smollm3.gguf","output":[{"type":"message","status":"completed","id":"msg_ibBLdXdfl8CbPAc78s8cexLEjI6AjWsY","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"\n<tool_call>\n{\"name\": \"get_payment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>\n<tool_call>\n{\"name\": \"get_shipment\", \"arguments\": {\"order_id\": \"A17\"}}\n</tool_call>"}],"role":"assistant"}],"usage":{"input_tokens":451,"output_tokens":45,"total_tokens":496,"input_tokens_details":{"cached_tokens":450}}}}
- request:
    method: POST
    uri: openai:smollm3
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
      assistant: |2-

        The payment status for order A17 is paid, and the shipment status for order A17 is shipped.
    provider: openai
    attempts:
    - stream: |
        {"type":"response.created","response":{"object":"response","status":"in_progress"}}
        {"type":"response.in_progress","response":{"object":"response","status":"in_progress"}}
        {"type":"response.output_item.added","item":{"content":[],"id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","role":"assistant","status":"in_progress","type":"message"}}
        {"type":"response.content_part.added","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","part":{"type":"output_text","text":""}}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":"The"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" payment"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" status"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" for"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" order"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" A"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":"17"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" is"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" paid"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":","}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" and"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" the"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" shipment"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" status"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" for"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" order"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" A"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":"17"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" is"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":" shipped"}
        {"type":"response.output_text.delta","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","delta":"."}
        {"type":"response.output_text.done","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","text":"\nThe payment status for order A17 is paid, and the shipment status for order A17 is shipped."}
        {"type":"response.content_part.done","item_id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","part":{"type":"output_text","annotations":[],"logprobs":[],"text":"\nThe payment status for order A17 is paid, and the shipment status for order A17 is shipped."}}
        {"type":"response.output_item.done","item":{"type":"message","status":"completed","id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"\nThe payment status for order A17 is paid, and the shipment status for order A17 is shipped."}],"role":"assistant"}}
        {"type":"response.completed","response":{"object":"response","status":"completed","model":"smollm3.gguf","output":[{"type":"message","status":"completed","id":"msg_JrCXZtbH6LBAt6N3LESIJfZXIW3JCRmc","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"\nThe payment status for order A17 is paid, and the shipment status for order A17 is shipped."}],"role":"assistant"}],"usage":{"input_tokens":533,"output_tokens":22,"total_tokens":555,"input_tokens_details":{"cached_tokens":495}}}}
