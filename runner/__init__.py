"""A declarative experiment runner for vision-model deployment."""

import os

__version__ = "0.1.0"

# These libraries report usage to their makers by default. A user's own setting wins.
for _variable, _value in (
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("ORT_DISABLE_TELEMETRY", "1"),
    ("OPENVINO_TELEMETRY_OPTOUT", "1"),
):
    os.environ.setdefault(_variable, _value)
