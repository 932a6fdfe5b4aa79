"""A namespace's ResourceQuotas and LimitRanges, and what they leave to side pods. Pure."""
