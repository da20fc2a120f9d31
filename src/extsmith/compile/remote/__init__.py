"""How a compile uses the remote cache and the workers. pipeline/remote/ starts and stops the servers."""
