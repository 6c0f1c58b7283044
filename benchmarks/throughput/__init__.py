"""How fast `restow schedule` places pods, beside kube-scheduler."""
