#!/bin/sh
# Usage: link.sh IMAGE PROGRAM
# Links the paths by which containers of TensorFlow Serving and Triton are started to PROGRAM.
set -eu
image=$1 program=$2
for link in usr/bin/tensorflow_model_server usr/bin/tf_serving_entrypoint.sh \
    opt/tritonserver/bin/tritonserver usr/bin/tritonserver; do
    mkdir -p "$image/${link%/*}"
    ln -s "$program" "$image/$link"
done
