"""Our fleet's own placement rules."""
