# Trains on FOLDER/train.zarr, which the user 10001 must be able to read:
#   DSVM_DATA=FOLDER docker compose -f deploy/compose.yaml up --build --exit-code-from train
#   DSVM_DATA=FOLDER docker compose -f deploy/compose.yaml cp train:/results/model.zarr .
name: dsvm

x-container: &container
  build: {context: .., dockerfile: deploy/Dockerfile}
  user: "10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data
  type: bind
  source: ${DSVM_DATA:?the folder that holds train.zarr}
  target: /data
  read_only: true

services:
  scheduler:
    <<: *container
    command: [dask, scheduler]
    mem_limit: 1g
    ports: ["127.0.0.1:8787:8787"]  # the dashboard, for this machine only; 8786 is not published
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8787/health')"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *container
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --memory-limit, 4GiB,
              --local-directory, /checkpoints/scratch]
    mem_limit: 4608m  # Dask's limit, and room for its nanny
    cpus: 2
    scale: 2
    restart: on-failure
    volumes: [*data, "checkpoints:/checkpoints"]
    depends_on: {scheduler: {condition: service_healthy}}

  train:
    <<: *container
    command: [dsvm, train, /data/train.zarr, /results/model.zarr, --scheduler, "tcp://scheduler:8786",
              --memory, 2GB, --checkpoint, /checkpoints/fits]
    mem_limit: 3g
    stop_grace_period: 2m  # to write a checkpoint
    volumes: [*data, "checkpoints:/checkpoints", "results:/results"]
    depends_on: {scheduler: {condition: service_healthy}}

volumes:
  checkpoints:
  results:
