"""The supremum of the null's likelihood. Every nat by which it falls short is false evidence."""
