# From the repository's root: docker build -f deploy/Dockerfile -t dsvm:local .
FROM python:3.13-slim

WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY dsvm dsvm
COPY deploy/compile.py ./
# The script's folder is left off the path, so that it compiles the installed package.
RUN pip install --no-cache-dir ".[s3]" && python -P compile.py

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home dsvm && install -d -o dsvm /checkpoints /results
USER 10001
WORKDIR /home/dsvm
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["dsvm", "--help"]
