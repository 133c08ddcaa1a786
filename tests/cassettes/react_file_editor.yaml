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
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":31,"prompt_tokens":377,"total_tokens":408,"prompt_tokens_details":{"cached_tokens":0}}}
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
      assistant: 'Final Answer: The text in notes.txt has been successfully replaced from "mlik" to "milk".'
    provider: openai
    attempts:
    - stream: |
        {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Final"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Answer"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":":"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" The"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" text"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" in"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" notes"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"txt"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" has"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" been"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" successfully"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" replaced"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" from"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"m"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"lik"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" to"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"milk"}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\"."}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"model":"smol.gguf","object":"chat.completion.chunk"}
        {"choices":[],"model":"smol.gguf","object":"chat.completion.chunk","usage":{"completion_tokens":23,"prompt_tokens":451,"total_tokens":474,"prompt_tokens_details":{"cached_tokens":407}}}
        "[DONE]"
