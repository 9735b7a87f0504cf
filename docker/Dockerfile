# From the top of the checkout: docker build --file docker/Dockerfile --tag neotoma .

FROM python:3.13-slim AS build
WORKDIR /source
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY alembic alembic
COPY clients/python clients/python
COPY neotoma_server neotoma_server
# For example, --build-arg EXTRAS=[semantic].
ARG EXTRAS=""
RUN python -m venv --without-pip /opt/neotoma \
    && pip --python /opt/neotoma/bin/python install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM python:3.13-slim
RUN useradd --uid 10001 --home-dir /data neotoma && install -d -o neotoma -m 700 /data
COPY --from=build /opt/neotoma /opt/neotoma
COPY --chmod=755 docker/serve.sh /usr/local/bin/serve
ENV PATH=/opt/neotoma/bin:$PATH
ENV NEOTOMA_DATA_DIR=/data
ENV NEOTOMA_LISTEN=0.0.0.0:7411
ENV NEOTOMA_TLS_CA=/data/tls/certificate.pem
USER 10001
VOLUME /data
EXPOSE 7411
HEALTHCHECK --interval=10s --start-period=30s CMD ["neotoma", "health"]
CMD ["serve"]
