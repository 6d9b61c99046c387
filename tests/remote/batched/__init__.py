"""What is particular to the Batched remote. The contract that both remotes keep is tested one level up."""
