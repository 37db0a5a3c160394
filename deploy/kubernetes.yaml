# One fit as a job of the Dask operator. Set the image and the claims' storage classes, and put
# train.zarr on dsvm-data. If the job is stopped, delete the DaskJob alone and apply this again:
# the fit goes on from its checkpoint.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dsvm-train
spec:
  job:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # to write a checkpoint
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: wait-for-scheduler
          image: &image dsvm:local
          args: [python, -c, "import distributed; distributed.Client('dsvm-train-scheduler:8786', timeout=600).close()"]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {limits: {memory: 512Mi}}
          volumeMounts: [&tmp {name: tmp, mountPath: /tmp}]
      containers:
        - name: train
          image: *image
          args: [dsvm, train, /data/train.zarr, /data/model.zarr, --scheduler, $(DASK_SCHEDULER_ADDRESS),
                 --memory, 4GB, --checkpoint, /checkpoints/fits]
          securityContext: *confined
          resources: {requests: {cpu: "1"}, limits: {memory: 5Gi}}
          volumeMounts:
            - *tmp
            - {name: data, mountPath: /data}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - &scratch {name: tmp, emptyDir: {}}
        - &data {name: data, persistentVolumeClaim: {claimName: dsvm-data}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: dsvm-checkpoints}}
  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: worker
              image: *image
              args: [dask, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME),
                     --nthreads, "4", --memory-limit, 7GiB]
              securityContext: *confined
              resources: {requests: {cpu: "4"}, limits: {memory: 8Gi}}
              volumeMounts: [*tmp, {name: data, mountPath: /data, readOnly: true}]
          volumes: [*scratch, *data]
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              securityContext: *confined
              resources: {requests: {cpu: 500m}, limits: {memory: 2Gi}}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              volumeMounts: [*tmp]
          volumes: [*scratch]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dsvm-train
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Whoever reaches the scheduler or a worker can run code there, so only the job's own pods may,
# and the operator, which asks the scheduler how to scale. Set the namespace that it runs in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dsvm-train
spec:
  podSelector: &pods
    matchLabels: {dask.org/cluster-name: dsvm-train}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *pods}]
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: dask-operator}}
          podSelector: {matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}}
      ports: [{port: tcp-comm}, {port: http-dashboard}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dsvm-data
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dsvm-checkpoints
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
