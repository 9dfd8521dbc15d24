"""What tools/bless.py writes, and the tests write again."""
