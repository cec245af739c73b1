"""The operators. Each folder has the public function, a plan, a reference, kernels, variants."""
