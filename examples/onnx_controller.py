"""Run a stateful policy file without torch: read one reading per line, and print the action. "start" resets."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
state = np.zeros((1, int(session.get_modelmeta().custom_metadata_map["state_size"])), np.float32)
for line in sys.stdin:
    if line.strip() == "start":
        state[:] = 0
        continue
    action, state = session.run(None, {"observation": np.float32([line.split()]), "state": state})
    print(*np.ravel(action), flush=True)
print("The controller loaded torch:", "torch" in sys.modules)
