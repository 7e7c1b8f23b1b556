"""Write docs/report.schema.json from the report's records."""

import json
from pathlib import Path

from safetygate import Report

schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Report.model_json_schema()
schema["required"].insert(0, "format_version")
target = Path(__file__).parent.parent / "docs" / "report.schema.json"
target.write_text(json.dumps(schema, indent=1) + "\n")
