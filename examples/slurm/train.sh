#!/bin/sh
# A stand-in for training, called as: train.sh --rate=RATE --layers=LAYERS
set -eu
rate=${1#--rate=} layers=${2#--layers=}

for epoch in 1 2 3; do
    sleep "${EPOCH_SECONDS:-2}"
    loss=$(LC_ALL=C awk "BEGIN { print (log($rate / 0.05))^2 + ($layers - 3)^2 + 1 / $epoch }")
    echo "atune: report $epoch $loss"
done
echo "atune: value $loss"
