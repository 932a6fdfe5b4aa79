# The part of box.sh for a box that is a whole cluster: the control plane and one GPU node, from a bundle.

# The node's own /etc, so that NVIDIA's settings and the bundle's libraries stay inside the box.
overlay_etc() {
  mkdir -p /run/etc/{upper,work}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc
  [ -s /etc/machine-id ] || openssl rand -hex 16 >/etc/machine-id
  ldconfig -X "$BUNDLE/lib"
}

# The box's cgroup has no controllers, and runc refuses a limit that it cannot set.
wrap_runc() {
  cat >"$DIR/bin/runc" <<EOF
#!/bin/sh
case " \$* " in *" --bundle "*) "$PYTHON" -IS "$HARNESS/drop_limits.py" "\$@" || exit ;; esac
exec "$BUNDLE/bin/runc" "\$@"
EOF
  chmod +x "$DIR/bin/runc"
  cat >>"$DIR/kubelet.yaml" <<EOF
enforceNodeAllocatable: []
maxOpenFiles: 0
makeIPTablesUtilChains: false
EOF
}

# As the GPU Operator's driver container lays it out.
mount_driver() {
  mkdir -p "$DRIVER_ROOT"/{dev,usr/bin,usr/lib/x86_64-linux-gnu}
  mount --bind /dev "$DRIVER_ROOT/dev"
  mount --bind "$DRIVER_PROGRAMS" "$DRIVER_ROOT/usr/bin"
  mount --bind "$DRIVER_LIBRARIES" "$DRIVER_ROOT/usr/lib/x86_64-linux-gnu"
}

configure_toolkit() {
  local runtime=nvidia mode=auto kind=nvidia.com/gpu
  mkdir -p /run/cdi /etc/nvidia-container-runtime
  if [ "$NODE_KIND" = cdi ]; then
    runtime=runc mode=cdi kind=management.nvidia.com/gpu
    nvidia-ctk cdi generate --mode=management --vendor=management.nvidia.com --class=gpu \
      --driver-root="$DRIVER_ROOT" --dev-root="$DRIVER_ROOT" --output=/run/cdi/management.yaml \
      --nvidia-cdi-hook-path="$BUNDLE/bin/nvidia-cdi-hook" >"$DIR/nvidia-ctk.log" 2>&1
  fi
  cat >/etc/nvidia-container-runtime/config.toml <<EOF
[nvidia-container-cli]
root = "$DRIVER_ROOT"
[nvidia-container-runtime]
debug = "$DIR/nvidia-container-runtime.log"
mode = "$mode"
runtimes = ["$DIR/bin/runc"]
[nvidia-container-runtime.modes.cdi]
default-kind = "$kind"
[nvidia-ctk]
path = "$BUNDLE/bin/nvidia-cdi-hook"
EOF
  cat >>"$DIR/containerd.toml" <<EOF
  [plugins."io.containerd.grpc.v1.cri".containerd]
    default_runtime_name = "$runtime"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
    runtime_type = "io.containerd.runc.v2"
    options = {BinaryName = "$BUNDLE/bin/nvidia-container-runtime"}
EOF
}

service-proxy() { exec "$PYTHON" -IS "$HARNESS/service_proxy.py"; }

# A hard link keeps a pod's output, and the MPS daemons' own logs, after the pod has gone.
keep-pod-logs() {
  mkdir -p "$DIR/pod-logs" && cd "$DIR"
  cp -alf --parents log/pods lib/kubelet/pods/*/volumes/*empty-dir/logs pod-logs 2>/dev/null
}

HARNESS=$(dirname "$0")
# On the loopback interface a prefix makes every address in it local, so the proxy can listen on any Service's.
for address in "$API/32" "10.200.0.1$NUMBER/32" 10.96.0.1/16; do ip addr add "$address" dev lo; done
overlay_etc
configure_node
wrap_runc
if [ "$NODE_KIND" != cpu ]; then
  mount_driver
  configure_toolkit
fi
start_node &
start_control_plane
supervise service-proxy
supervise keep-pod-logs
