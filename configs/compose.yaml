# Open WebUI at http://localhost:3000, on Windlass: docker compose -f configs/compose.yaml up
name: windlass

services:
  windlass:
    image: windlass
    build: ..
    environment:
      WINDLASS_MODEL: ${WINDLASS_MODEL:-HuggingFaceTB/SmolVLM-256M-Instruct}
      WINDLASS_API_KEY: ${WINDLASS_API_KEY:-}
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/models
    stop_grace_period: 45s # longer than --drain-timeout
    restart: unless-stopped

  open-webui:
    image: openwebui/open-webui:0.12.4
    depends_on:
      windlass:
        condition: service_healthy
    environment:
      OPENAI_API_BASE_URL: http://windlass:8000/v1
      OPENAI_API_KEY: ${WINDLASS_API_KEY:-none}
      ENABLE_OLLAMA_API: "false"
      # Its built-in tools add thousands of tokens to every prompt, and distract a small model.
      DEFAULT_MODEL_METADATA: '{"capabilities": {"builtin_tools": false, "vision": true, "file_upload": true}}'
      # Each of these would send the whole chat to the model again.
      ENABLE_TITLE_GENERATION: "false"
      ENABLE_TAGS_GENERATION: "false"
      ENABLE_FOLLOW_UP_GENERATION: "false"
      OFFLINE_MODE: "true"
      ANONYMIZED_TELEMETRY: "false"
      DO_NOT_TRACK: "true"
      SCARF_NO_ANALYTICS: "true"
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    restart: unless-stopped

volumes:
  models:
  open-webui:
