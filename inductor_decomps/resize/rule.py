from ..rules import Rule

RULE=Rule({})
