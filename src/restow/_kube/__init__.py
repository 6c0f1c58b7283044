"""Every call to the API server: list, watch, evict, bind, events and the Lease."""
