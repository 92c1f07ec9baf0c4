# PROJECT=/path/to/my-agents USER_ID=$(id -u) docker compose -f deployments/units/compose.yaml up -d
# Keys are read from .env in the project.
services:
  nightforge:
    build:
      context: ../..
      dockerfile: deployments/units/Dockerfile
    command: [nightforge, up, --host, 0.0.0.0]
    user: "${USER_ID:?set USER_ID to the owner of the project}"
    working_dir: "${PROJECT:?set PROJECT to the absolute path of your repository}"
    environment:
      # The image has no account for that user, who would otherwise have nowhere to cache models and tools.
      HOME: "${PROJECT}/.nightforge"
      PREFECT_HOME: "${PROJECT}/.nightforge/prefect"
    volumes:
      - "${PROJECT}:${PROJECT}"
    ports:
      - "127.0.0.1:4200:4200"
      - "127.0.0.1:4300:4300"
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
