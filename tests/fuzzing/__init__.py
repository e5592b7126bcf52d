"""The fuzzer: damaged copies of small generated models, loaded and run in a process of their own.

cd tests && python -m fuzzing --cases 100000
"""
