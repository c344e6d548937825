"""The plan that the Ascend C and PTO emitters share: tiles in the unified buffer, and instructions on pipes."""
