"""kube-scheduler's plugins, each a class under its upstream name."""
