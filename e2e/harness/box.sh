# The first process of the control plane or of a node, in the namespaces that box.py made for it.
set -euo pipefail
[ $$ = 1 ] || { echo "box.sh rearranges mounts: only box.py may start it" >&2; exit 1; }
DIR=$STATE/$BOX PKI=$STATE/pki
export KUBECONFIG=$PKI/admin.conf HOME=$DIR

await() { until "$@" >/dev/null 2>&1; do sleep 0.3; done; }
# Restarts the program when it ends, as a node's init system would, unless a test holds it.
supervise() {
  while :; do
    await test ! -e "$DIR/$1.hold"
    "$@" &
    echo $! >"$DIR/$1.pid"
    wait $! || true
    sleep 1
  done >>"$DIR/$1.log" 2>&1 &
}

mount_hybrid_cgroups() {
  mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
  for controller in $CONTROLLERS; do
    mkdir "/sys/fs/cgroup/$controller"
    case $controller in
      unified) options=(-t cgroup2) ;;
      systemd) options=(-t cgroup -o none,name=systemd) ;;
      *) options=(-t cgroup -o "$controller") ;;
    esac
    mount "${options[@]}" cgroup "/sys/fs/cgroup/$controller"
  done
}

isolate_mounts() {
  mkdir -p "$DIR"/{lib/containerd,log,sysctl}
  mount --bind "$DIR/lib" /var/lib
  mount -t tmpfs images /var/lib/containerd
  mount --bind "$DIR/log" /var/log
  mount -t tmpfs run /run
  mount -t tmpfs shm /dev/shm

  umount -R /sys 2>/dev/null || umount -l /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  if [ "$CONTROLLERS" ]; then mount_hybrid_cgroups; else mount -t cgroup2 cgroup /sys/fs/cgroup; fi

  # Only /proc/sys/net belongs to this box. The machine-wide settings that a kubelet insists on are plain files.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$DIR/sysctl/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done

  # unshare made every mount private first, so these peer groups stay inside the box.
  mount --make-rshared /
}

start_control_plane() {
  local etcd=http://127.0.0.1:2379
  supervise etcd --data-dir /run/etcd --listen-client-urls $etcd --advertise-client-urls $etcd
  supervise kube-apiserver --etcd-servers=$etcd --advertise-address="$API" \
    --service-cluster-ip-range=10.96.0.0/16 --allow-privileged --authorization-mode=Node,RBAC \
    --enable-admission-plugins=NodeRestriction,PodNodeSelector --client-ca-file="$PKI/ca.crt" \
    --tls-cert-file="$PKI/server.crt" --tls-private-key-file="$PKI/server.key" \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$PKI/tokens.key" \
    --service-account-signing-key-file="$PKI/tokens.key" --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate="$PKI/admin.crt" --kubelet-client-key="$PKI/admin.key"
  await kubectl get --raw /readyz
  local solo=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  supervise kube-controller-manager "${solo[@]}" --root-ca-file="$PKI/ca.crt" --kube-api-qps=200 \
    --service-account-private-key-file="$PKI/tokens.key" --flex-volume-plugin-dir=/var/lib/flex
  supervise kube-scheduler "${solo[@]}"
  cat >"$DIR/Corefile" <<EOF
.:53 {
  bind $API
  errors
  kubernetes cluster.local in-addr.arpa ip6.arpa {
    kubeconfig $KUBECONFIG e2e
  }
}
EOF
  supervise coredns -conf "$DIR/Corefile"
}

configure_node() {
  mkdir -p "$DIR/cni"
  : >"$DIR/resolv.conf"
  cat >"$DIR/cni/10.conflist" <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$NUMBER.0/24"}}]}
EOF
  cat >"$DIR/containerd.toml" <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true  # works without CAP_SYS_RESOURCE
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$CNI_DIR"
    conf_dir = "$DIR/cni"
EOF
  cat >"$DIR/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
clusterDNS: [$API]
clusterDomain: cluster.local
resolvConf: $DIR/resolv.conf
volumePluginDir: /var/lib/flex
# New devices reach the scheduler with the next node status.
nodeStatusUpdateFrequency: 2s
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
EOF
}

start_node() {
  supervise containerd -c "$DIR/containerd.toml"
  await test -e "$DIR/loaded"
  await kubectl get --raw /readyz
  supervise kubelet --config="$DIR/kubelet.yaml" --kubeconfig="$PKI/$BOX.conf" --root-dir="$KUBELET_DIR" \
    --node-ip="10.200.0.1$NUMBER"
}

start_kube_proxy() {
  supervise kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}

hostname "$BOX"
ip link set lo up
isolate_mounts
echo 1 >/proc/sys/net/ipv4/ip_forward
touch "$DIR/ready"
await test -e "$DIR/connected"
if [ "${BUNDLE:-}" ]; then
  source "$(dirname "$0")/gpu_box.sh"
elif [ "$BOX" = control ]; then
  start_control_plane
else
  configure_node
  start_node
  start_kube_proxy
fi
exec catatonit -P
