#!/bin/bash
# Rehearses a cluster of three hosts on one machine: network namespaces, joined by a bridge.
# It trains over TLS, turns strangers away, and cuts one worker off after the first round.
# Usage, as root, with dsvm and its python on PATH:
#   bash deploy/hosts.sh STORE MODEL [options of dsvm train]
# Needs iproute2, nftables and openssl. It changes nothing in this machine's own network.
set -euo pipefail
: "${2:?Usage: bash deploy/hosts.sh STORE MODEL [options of dsvm train]}"

if [[ ${DSVM_INSIDE:-} != yes ]]; then  # processes, links and rules all end with these namespaces
    DSVM_INSIDE=yes exec unshare --net --pid --mount-proc --kill-child=TERM bash "$0" "$@"
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
export TMPDIR=$work
mkdir -p /run/netns
mount -t tmpfs tmpfs /run/netns

# The head, 10.77.0.1, holds the scheduler and the coordinator. host2 and host3 hold a worker each.
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up
for n in 2 3; do
    ip netns add host$n
    ip link add port$n type veth peer name eth0 netns host$n
    ip link set port$n master switch up
    ip -n host$n address add 10.77.0.$n/24 dev eth0
    ip -n host$n link set eth0 up
    ip -n host$n link set lo up
done

for holder in cluster stranger; do
    sh "$(dirname "$0")/certificate.sh" "$work/$holder" 2> /dev/null
done
export DASK_CONFIG=$work/cluster/dask.yaml
scheduler=tls://10.77.0.1:8786

# On real hosts, these two commands and `dsvm train` below are all there is to run.
dask scheduler --protocol tls --host 10.77.0.1 --dashboard-address 127.0.0.1:8787 \
    &> "$work/scheduler.log" &
for n in 2 3; do
    ip netns exec host$n dask worker $scheduler --host 10.77.0.$n --nthreads 1 \
        --memory-limit 2GB --dashboard-address 127.0.0.1:0 &> "$work/host$n.log" &
done

python - $scheduler "$work" <<'PYTHON' || { tail "$work"/*.log; exit 1; }
import logging, ssl, sys
from distributed import Client, Security

address, work = sys.argv[1:]
with Client(address, timeout=120) as client:
    client.wait_for_workers(2, timeout=120)

logging.disable()
for who, certificate in {"without a certificate": None, "with another certificate": "stranger"}.items():
    context = ssl.create_default_context(cafile=f"{work}/cluster/cert.pem")  # it trusts the cluster
    context.check_hostname = False
    if certificate:
        context.load_cert_chain(f"{work}/{certificate}/cert.pem", f"{work}/{certificate}/key.pem")

    class Stranger(Security):
        def get_connection_args(self, role):
            return {"ssl_context": context}

    try:
        Client(address, security=Stranger(), timeout=2)
    except (OSError, RuntimeError):
        print(f"A client {who} is turned away.", file=sys.stderr)
    else:
        sys.exit(f"A client {who} got in.")
PYTHON

cut_off_after_first_round() {
    while IFS= read -r line; do
        printf '%s\n' "$line"
        if [[ $line == "round 1:"* ]]; then
            ip netns exec host3 nft -f - <<'RULES'
table inet cut {
    chain input { type filter hook input priority 0; iifname eth0 drop; }
    chain output { type filter hook output priority 0; oifname eth0 drop; }
}
RULES
            echo "Cut 10.77.0.3 off. The fit gives a silent worker up after 30 seconds."
        fi
    done
}

{ dsvm train "$@" --scheduler $scheduler 2>&1 >&3 | cut_off_after_first_round >&2; } 3>&1 &
wait $!
