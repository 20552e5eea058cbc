# The OAAX conversion toolchain. From the repository's root:
#   docker build -f oaax/Dockerfile -t oaax-axfuse-toolchain:latest .
FROM python:3.12-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.12-slim
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl \
    && useradd --uid 10001 --no-create-home axfuse
# Any uid may run the image, and /tmp may be all that it can write to.
ENV HOME=/tmp
USER 10001
ENTRYPOINT ["axfuse-oaax-convert"]
