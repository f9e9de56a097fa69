from . import charts as charts
from .api.deploying import fit as fit
from .api.deploying import load_model as load_model
from .api.evaluating import evaluate as evaluate
from .api.evaluating import load_run as load_run
from .api.explaining import explain as explain
from .api.ranking import compare as compare
from .api.ranking import rank as rank
from .api.reporting import report as report
from .decision import Comparison as Comparison
from .decision import Criteria as Criteria
from .decision import DecisionMatrix as DecisionMatrix
from .decision import Ranking as Ranking
from .deployment.classifier import Classifier as Classifier
from .errors import InputError as InputError
from .errors import NothingToRank as NothingToRank
from .evaluation.splitting.splitters import Splitter as Splitter
from .explanation import ANALYSES as ANALYSES
from .explanation import Analysis as Analysis
from .explanation import Explanation as Explanation
from .metrics import METRICS as METRICS
from .metrics import Metric as Metric
from .notices import NoticeWarning as NoticeWarning
from .presentation.report.page import Report as Report
from .runs import Run as Run

__version__: str
