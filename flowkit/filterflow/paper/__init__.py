"""The paper's Filter Flow: dense filters, solved by lock-free conditional gradient."""
