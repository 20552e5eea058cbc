"""Fast forms of operators for this host. Each gives the same bits as its operator."""
