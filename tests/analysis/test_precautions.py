"""What an error asks of the job's owner."""

import pytest

from ft_profiling.analysis.advice.precautions import precaution
from ft_profiling.model.report import Cause


@pytest.mark.parametrize(
    ("message", "care"),
    [
        ("ModuleNotFoundError: No module named 'umap'", "First install what is missing, or mend"),
        ("NameError: name 'lr' is not defined", "First mend train.py:7 in train."),
        ("FileNotFoundError: [Errno 2] No such file: '7.tar'", "First put the missing file"),
        ("IndexError: Target 11 is out of bounds.", "check what follows step 40"),
    ],
)
def test_the_data_is_suspected_only_where_the_code_alone_does_not_explain_it(message, care):
    cause = Cause(type="exception", message=message, where="train.py:7 in train", step=40)

    assert care in precaution(cause)
