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
      mode: react
      instructions: You edit files with the tools. Answer briefly.
      tools:
        list_files:
          description: List the files.
          parameters:
            additionalProperties: false
            properties: {}
            type: object
        read_file:
          description: Read a file.
          parameters:
            additionalProperties: false
            properties:
              path:
                type: string
            required:
            - path
            type: object
        create_file:
          description: Create a new file.
          parameters:
            additionalProperties: false
            properties:
              path:
                type: string
              text:
                type: string
            required:
            - path
            - text
            type: object
        edit_file:
          description: Replace the text old with new in a file.
          parameters:
            additionalProperties: false
            properties:
              path:
                type: string
              old:
                type: string
              new:
                type: string
            required:
            - path
            - old
            - new
            type: object
      settings:
        max_tokens: 120
        temperature: 0
      messages:
      - user: In notes.txt, replace mlik with milk.
  response:
    summary:
      assistant: |-
        Action: edit_file
        Action Input: {"path": "notes.txt", "old": "mlik", "new": "milk"}
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Action"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" edit"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"_"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"file"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\n"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Action"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Input"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" {\""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"path"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"notes"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"txt"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\","}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"old"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"m"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"lik"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\","}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"new"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"milk"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\"}"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":31,"prompt_tokens":377,"total_tokens":408,"prompt_tokens_details":{"cached_tokens":3}}}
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
        - edit_file:
            path: notes.txt
            old: mlik
            new: milk
      - tool: edit_file
        result: Edited notes.txt.
  response:
    summary:
      assistant: 'Thought: The task is complete.'
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Th"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"ought"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" The"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" task"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" complete"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":9,"prompt_tokens":426,"total_tokens":435,"prompt_tokens_details":{"cached_tokens":407}}}
        "[DONE]"
- request:
    method: POST
    uri: openai-chat:smollm2
    headers: {}
    body:
      continues: true
      messages:
      - assistant: 'Thought: The task is complete.'
      - harness: (agentloop's own words)
  response:
    summary:
      assistant: 'Thought: I will follow the instructions.'
    provider: openai
    attempts:
    - error:
        type: UnavailableError
        message: 'cannot reach the server (Cannot write to closing transport): check that the server is
          up and the base URL is right.'
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Th"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"ought"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" I"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" will"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" follow"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" the"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" instructions"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":10,"prompt_tokens":495,"total_tokens":505,"prompt_tokens_details":{"cached_tokens":434}}}
        "[DONE]"
- request:
    method: POST
    uri: openai-chat:smollm2
    headers: {}
    body:
      continues: true
      messages:
      - assistant: 'Thought: I will follow the instructions.'
      - harness: (agentloop's own words)
  response:
    summary:
      assistant: 'Thought: I will follow the instructions.'
    provider: openai
    attempts:
    - error:
        type: UnavailableError
        message: 'cannot reach the server (Cannot write to closing transport): check that the server is
          up and the base URL is right.'
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Th"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"ought"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" I"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" will"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" follow"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" the"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" instructions"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":10,"prompt_tokens":565,"total_tokens":575,"prompt_tokens_details":{"cached_tokens":504}}}
        "[DONE]"
