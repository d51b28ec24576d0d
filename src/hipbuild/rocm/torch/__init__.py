"""All that is known of torch: its layouts, its HIP, its index and the packages around it."""
