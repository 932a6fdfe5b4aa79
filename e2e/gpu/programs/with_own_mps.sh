# Runs a command under an MPS server of its own, as `freeride bench` runs its stage. Without one, each send
# of the modelled peer waits for a time slice, as that of a peer on another GPU would not.
export CUDA_MPS_PIPE_DIRECTORY=/tmp/own-mps CUDA_MPS_LOG_DIRECTORY=/tmp/own-mps
mkdir /tmp/own-mps
nvidia-cuda-mps-control -d || exit
"$@" &
trap 'kill $!; wait $!' TERM
wait $!
status=$?
echo quit | nvidia-cuda-mps-control
exit $status
