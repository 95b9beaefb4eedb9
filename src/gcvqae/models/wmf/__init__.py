"""Weighted matrix factorisation (Hu, Koren and Volinsky, 2008) as iALS, in the form of Rendle et al."""
