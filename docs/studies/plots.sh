#!/bin/sh
# Draws the plots of the results page from their data.
set -e
cd "$(dirname "$0")/../data"
sb3-dreamer plot pendulum.json pendulum-sac.json cartpole-*.json doorkey-*.json --output ../pictures/small.png
sb3-dreamer plot state-*.json --published --output ../pictures/state.png
sb3-dreamer plot pixels-* --published --output ../pictures/pixels.png
