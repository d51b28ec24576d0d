"""GPU targets: target ids, product names, compatibility rules and GPU detection."""
