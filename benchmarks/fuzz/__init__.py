"""Fuzzers of the readers, through to the text and JSON reports. They need atheris.

python -m benchmarks.fuzz journal|log CORPUS_DIR [-max_total_time=120] [libFuzzer's flags]
"""
