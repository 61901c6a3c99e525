set -e
python3 train.py "$@"
echo "the next command"
