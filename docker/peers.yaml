# Two instances on SQLite that sync with each other: docker compose --file peers.yaml up --detach
name: neotoma-peers

x-neotoma: &neotoma
  build:
    context: ..
    dockerfile: docker/Dockerfile

services:
  east:
    <<: *neotoma
    environment:
      NEOTOMA_HOSTS: east
    ports: ["127.0.0.1:7411:7411"]
    volumes: ["east:/data"]
    restart: unless-stopped

  west:
    <<: *neotoma
    environment:
      NEOTOMA_HOSTS: west
    ports: ["127.0.0.1:7412:7411"]
    volumes: ["west:/data"]
    restart: unless-stopped

  introduce:
    <<: *neotoma
    command: ["sh", "/introduce.sh"]
    environment:
      EAST: east:7411
      EAST_DATA: /east
      WEST: west:7411
      WEST_DATA: /west
    volumes: ["./introduce.sh:/introduce.sh:ro", "east:/east:ro", "west:/west:ro"]
    healthcheck:
      disable: true
    depends_on:
      east:
        condition: service_healthy
      west:
        condition: service_healthy

volumes:
  east:
  west:
