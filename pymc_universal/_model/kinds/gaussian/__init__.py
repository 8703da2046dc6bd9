"""Normal outcomes whose mean is linear in Normal effects, and three ways to integrate those."""
