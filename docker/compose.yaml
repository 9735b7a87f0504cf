# One instance on Postgres: POSTGRES_PASSWORD=... docker compose up --wait
name: neotoma

services:
  neotoma:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      NEOTOMA_DATABASE_URL: postgresql://neotoma@postgres/neotoma
      NEOTOMA_HOSTS: neotoma
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for Postgres}
    ports: ["127.0.0.1:7411:7411"]
    volumes: ["keys:/data"]
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped

  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: neotoma
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for Postgres}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image first starts a temporary server on its socket alone.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=neotoma"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  keys:
  database:
